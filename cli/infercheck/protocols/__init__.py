"""Wire protocols: build a request, judge a reply. No I/O."""
