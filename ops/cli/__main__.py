"""`python -m purveyor.ops.cli`, which is how `up` starts its processes with its own Python."""

from purveyor.ops.cli.main import main

if __name__ == "__main__":
    main()
