"""MQTT delivery: publishing, subscription routing, rate limits and Home Assistant discovery."""
