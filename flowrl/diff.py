"""`python -m flowrl.diff a=A b=B`: where two checkpoints differ. It exits with 0 if equal, 1 if not, 2 on an error."""

import sys
import traceback

from flowrl.config import cli

if __name__ == "__main__":
    try:
        are_equal = cli.run("diff")
    except Exception:  # Python's own exit code for this is 1, which here means "different"
        traceback.print_exc()
        sys.exit(2)
    sys.exit(0 if all(are_equal) else 1)
