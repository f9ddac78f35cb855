"""Every fuzzer, by name."""

from fuzz import files, images, replies

TARGETS = replies.TARGETS | files.TARGETS | images.TARGETS
