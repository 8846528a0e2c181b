"""What all protocols share: the request and reply types, stream framing, and the judge."""
