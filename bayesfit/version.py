"""The version, apart from the package's front, which imports everything."""

__version__ = "0.4.0"
