"""The release. It is not read from the package's metadata, which a bare checkout lacks."""

VERSION = "0.2.0"
