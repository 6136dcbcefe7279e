# EXTRAS=api gives the API's image, which holds no torch. EXTRAS=worker gives a node's.
FROM python:3.11-slim-bookworm
ARG EXTRAS=all

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
    && rm -rf /source \
    && useradd --uid 1000 --create-home dalsegno \
    && install --directory --owner dalsegno /var/lib/dalsegno

USER dalsegno
ENV DALSEGNO_HOME=/var/lib/dalsegno
ENTRYPOINT ["dalsegno"]
