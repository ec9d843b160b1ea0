"""The forwarder, which sends alerts from their topic to the tools that a security team watches."""
