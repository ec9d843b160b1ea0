"""The forwarder: alerts from their topic to the tools that a security team watches."""
