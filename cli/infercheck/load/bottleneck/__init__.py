"""Names what limits a stage. It works from the requests' own times, so it also holds behind a gateway."""
