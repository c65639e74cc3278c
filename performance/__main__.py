import sys

from performance.table import main

if __name__ == "__main__":  # each comparison's process imports this module too
    main(sys.argv[1:])
