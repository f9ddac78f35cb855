"""What the command line and the public functions share: composing a study, and carrying it out."""
