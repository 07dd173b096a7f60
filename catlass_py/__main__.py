import sys

from catlass_py.cli import main

sys.exit(main())
