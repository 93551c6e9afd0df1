"""The MQTT protocol that devices and the server share: payloads, topics, connections and signatures."""
