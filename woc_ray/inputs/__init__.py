"""Readers of users' files: questions, studies, images and people's estimates. Internal."""
