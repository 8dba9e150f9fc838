FROM python:3.15-slim
WORKDIR /app
RUN pip install --no-cache-dir "anthropic>=0.69"
COPY crumb crumb
COPY prompts prompts
USER nobody
ENV HOST=0.0.0.0
CMD ["python", "-m", "crumb.service"]
