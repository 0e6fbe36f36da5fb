"""The embedded server, and installing or upgrading cbidr in any database."""
