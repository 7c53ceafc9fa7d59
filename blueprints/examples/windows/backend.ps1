Set-Content C:\inetpub\wwwroot\index.html 'Hello from the backend'
