#pragma once

#include "../common/table.h"

namespace interpol {

// Applies a table from uint8 to uint8, if one of these loops suits it. Returns whether it did.
bool apply_to_bytes(const Table& table, const TableBuffers& buffers);

}  // namespace interpol
