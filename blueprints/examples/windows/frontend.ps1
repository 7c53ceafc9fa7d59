Invoke-WebRequest "http://$env:BACKEND/" -UseBasicParsing -OutFile C:\inetpub\wwwroot\index.html
