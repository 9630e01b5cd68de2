"""A cache of plans."""

from collections import OrderedDict
from typing import Any

# A plan holds a few structs and no tensor: about 3 kB.
_CAPACITY = 1024


class Recent(OrderedDict[Any, Any]):
    """Forgets one entry at a time. Emptying and refilling would keep Python's collector busy."""

    def keep(self, key: Any, plan: Any) -> Any:
        self[key] = plan
        if len(self) > _CAPACITY:
            self.popitem(last=False)
        return plan
