from deploy.servers.java import ServerError as ServerError
