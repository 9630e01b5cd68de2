from interpol import cli, io


def command(line):
    """Runs the command, and reads its output."""
    words = line.split()
    assert cli.main(words) == 0
    return io.read_image(words[words.index("-o") + 1])
