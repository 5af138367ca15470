# An image of the server. NOT RUN: no Docker engine has built this file, though its commands are
# those of docs/install.md. docs/service.md says how to use it.

FROM debian:bookworm-slim AS build
WORKDIR /source
COPY scripts/packages.sh scripts/
RUN scripts/packages.sh program deb
COPY . .
RUN cmake --preset release && cmake --build build && cpack --config build/CPackConfig.cmake -B /package

FROM debian:bookworm-slim
RUN --mount=from=build,source=/package,target=/package \
    apt-get update && apt-get install -y --no-install-recommends /package/lockstep_*.deb && \
    rm -r /var/lib/apt/lists/* && \
    useradd --system --create-home --home-dir /var/lib/lockstep --uid 990 lockstep
USER 990
WORKDIR /var/lib/lockstep
ENV HF_HOME=/var/lib/lockstep
VOLUME /var/lib/lockstep
EXPOSE 8080
ENTRYPOINT ["lockstep", "serve", "--host", "0.0.0.0"]
