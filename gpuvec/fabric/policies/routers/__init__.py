"""The built-in routers, each in the file of its name."""
