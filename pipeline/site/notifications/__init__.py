"""Takes events to a webhook, and alerts to chat services and e-mail."""
