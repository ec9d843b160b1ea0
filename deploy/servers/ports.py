from deploy.servers.server import HOST as HOST
from deploy.servers.server import free_port as free_port
from deploy.servers.server import is_listening as is_listening
