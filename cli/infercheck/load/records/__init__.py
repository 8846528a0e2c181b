"""The raw record of a load run, as saved in requests.jsonl."""
