"""The HTTPS server that the API server calls, its certificates, and admission."""
