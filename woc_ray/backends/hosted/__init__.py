"""What the API providers share: finding the endpoint, reading headers and errors, counting tokens and money."""
