"""Reading users' files: questions, studies and images. Internal."""
