"""How people drive Purveyor: the command line, embedded servers, the demo and the dashboard."""
