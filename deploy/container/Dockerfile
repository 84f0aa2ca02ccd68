# From the root of the checkout:
#
#   docker build -f deploy/container/Dockerfile -t tensord .
#
# The two images must be of one release of the system and of CUDA. The second brings cuBLAS
# and cuDNN.
ARG BUILD_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG RUN_IMAGE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
ARG CUDA=1
WORKDIR /src
COPY deploy/packages.sh deploy/
RUN deploy/packages.sh build install deb
COPY . .
RUN make deb CUDA=${CUDA}

FROM ${RUN_IMAGE}
COPY --from=build /src/build/deb/tensord_*.deb /tmp/
# systemd-standalone-sysusers meets the package's need for a user without bringing in systemd.
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        systemd-standalone-sysusers libopenblas0 /tmp/tensord_*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/tensord_*.deb \
    && install -d -o 10001 -g 10001 /models /var/cache/tensord

# The driver keeps here the kernels that it compiles for a GPU that is newer than the build. The size
# is the most that it allows. As a volume, the folder stays writable in a read-only container.
ENV CUDA_CACHE_PATH=/var/cache/tensord \
    CUDA_CACHE_MAXSIZE=4294967296
VOLUME /var/cache/tensord

# TENSORD_ADDRESS is for tensorctl within the container. The daemon does not start without a token.
ENV HF_HUB_CACHE=/models \
    TENSORD_DEVICE=cuda \
    TENSORD_LISTEN=tcp:0.0.0.0:7070 \
    TENSORD_HTTP=tcp:0.0.0.0:8000 \
    TENSORD_TOKEN_FILE=/run/secrets/tensord/token \
    TENSORD_ADDRESS=tcp:127.0.0.1:7070

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 7070 8000
ENTRYPOINT ["tensord"]
CMD ["--model", "openai-community/gpt2"]
