# One image for the set-up, the worker and the viewer.
FROM python:3.13-slim
RUN --mount=type=bind,target=/source pip install --no-cache-dir /source
RUN useradd --uid 10001 --create-home cbidr
USER cbidr
# A new volume takes the owner of the folder that it covers.
RUN mkdir /home/cbidr/.cache /home/cbidr/tls
WORKDIR /home/cbidr
CMD ["cbidr", "--help"]
