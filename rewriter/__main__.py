import sys

from rewriter._app.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
