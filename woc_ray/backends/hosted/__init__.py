"""What the API providers share: the HTTP client, error responses, the Batch API interface and costs."""
