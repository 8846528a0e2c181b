"""OpenAI's APIs, as self-hosted servers and gateways implement them."""
