# From the root of the repository: docker build -f kubernetes/Dockerfile -t fairshard-kubernetes .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/kubernetes --root /installed

FROM debian:bookworm-slim
COPY --from=build /installed/bin/fairshard-kubernetes /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["fairshard-kubernetes"]
