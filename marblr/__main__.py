import sys

from marblr.cli.main import main

sys.exit(main())
