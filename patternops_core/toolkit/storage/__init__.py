"""Folders on a disk, in object storage or on an SFTP server, for every provider that keeps files."""
