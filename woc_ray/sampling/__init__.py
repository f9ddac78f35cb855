"""Drawing a study's samples and storing them. docs/architecture.md follows one sample through these modules."""
