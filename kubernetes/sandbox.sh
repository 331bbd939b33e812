#!/usr/bin/env bash
# Runs things against a real etcd, kube-apiserver and kube-controller-manager on 127.0.0.1, which are
# installed with micromamba the first time, and thrown away with their data afterwards.
#
#   sandbox.sh demo             two teams share four nodes
#   sandbox.sh test [FILTER]    the tests
#   sandbox.sh measure          CPU time and speed at 5,000 nodes, beside kube-scheduler
#   sandbox.sh run COMMAND...   anything else, with KUBECONFIG set and kubectl on the PATH
#
# It uses SANDBOX_PORT (27443) and the two ports after it. The tests call `start` and `stop` themselves.
set -euo pipefail

script=$(realpath "$0")
crate=$(dirname "$script")
release=1.34.3
port=${SANDBOX_PORT:-27443}

start() {
  local etcd=http://127.0.0.1:$((port + 1)) peer=http://127.0.0.1:$((port + 2)) command
  local client=(--kubeconfig="$SANDBOX/admin" --leader-elect=false --secure-port=0 --kube-api-qps=5000 --kube-api-burst=5000)
  case $1 in
    etcd) command=(
      --data-dir="$SANDBOX/data" --unsafe-no-fsync --initial-cluster="default=$peer"
      --{listen,advertise}-client-urls="$etcd" --{listen,initial-advertise}-peer-urls="$peer"
    ) ;;
    # Nothing here would lift a new node's not-ready taint, or give a namespace its service account.
    kube-apiserver) command=(
      --etcd-servers="$etcd" --{bind,advertise}-address=127.0.0.1 --secure-port="$port" --cert-dir="$SANDBOX"
      --token-auth-file="$SANDBOX/users" --authorization-mode=RBAC --service-account-issuer=sandbox
      --service-account-{key,signing-key}-file="$SANDBOX/signing.key" --endpoint-reconciler-type=none
      --disable-admission-plugins=TaintNodesByCondition,ServiceAccount --service-cluster-ip-range=10.96.0.0/24
    ) ;;
    kube-controller-manager) command=(
      "${client[@]}" --controllers=job,disruption,garbagecollector --flex-volume-plugin-dir="$SANDBOX/plugins"
    ) ;;
    kube-scheduler) command=("${client[@]}") ;;
  esac
  "$1" "${command[@]}" "${@:2}" >"$SANDBOX/$1.log" 2>&1 </dev/null &
  local pid=$! deadline=$((SECONDS + 300))
  disown $pid
  echo $pid >"$SANDBOX/$1.pid"
  [ "$1" = kube-apiserver ] || return 0
  until [ -s "$SANDBOX/apiserver.crt" ] && kubectl get --raw /readyz --request-timeout=10s &>/dev/null; do
    if ! kill -0 $pid 2>/dev/null || ((SECONDS > deadline)); then
      tail "$SANDBOX"/*.log >&2
      echo "the API server did not start; are ports $port to $((port + 2)) free?" >&2
      return 1
    fi
    sleep 0.5
  done
}

# The command line tells one of this sandbox's processes from a later one with the same id.
is_running() { [[ $(ps -ww -o args= -p "$1") == *"$SANDBOX"* ]]; }

stop() {
  [ -e "$SANDBOX/$1.pid" ] || return 0
  local pid
  pid=$(<"$SANDBOX/$1.pid")
  while is_running "$pid"; do
    kill -KILL "$pid" 2>/dev/null || true
    sleep 0.2
  done
  rm "$SANDBOX/$1.pid"
}

# Writes the kubeconfig of a user who has this token.
log_in() {
  local config=(kubectl config --kubeconfig="$SANDBOX/$1")
  "${config[@]}" set-cluster sandbox --server="https://127.0.0.1:$port" --certificate-authority="$SANDBOX/apiserver.crt"
  "${config[@]}" set-credentials "$1" --token="$2"
  "${config[@]}" set-context sandbox --cluster=sandbox --user="$1"
  "${config[@]}" use-context sandbox
} >/dev/null

clean_up() {
  for program in kube-scheduler kube-controller-manager kube-apiserver etcd; do stop $program; done
  rm -rf "$SANDBOX"
}

run() {
  local tools=${CARGO_TARGET_DIR:-$crate/target}/kubernetes-$release token
  [ -x "$tools/bin/kubectl" ] ||
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
      etcd kubernetes-{server,client}=$release
  SANDBOX=$(mktemp -d)
  export SANDBOX KUBECONFIG=$SANDBOX/admin KUBECACHEDIR=$SANDBOX/cache PATH=$tools/bin:$PATH
  trap clean_up EXIT

  token=$(openssl rand -hex 20)
  echo "$token,admin,admin,system:masters" >"$SANDBOX/users"
  openssl genrsa -out "$SANDBOX/signing.key" 2048 2>/dev/null
  log_in admin "$token"
  for program in etcd kube-apiserver kube-controller-manager; do start $program; done
  kubectl apply --filename "$crate/manifest.yaml" --filename "$crate/tests/all/cluster/fixtures.yaml" >/dev/null
  # The scheduler has the rights that its manifest gives it, and no others.
  log_in fairshard "$(kubectl create token fairshard --namespace fairshard --duration 24h)"
  "$@"
}

# cargo_test PROFILE ARGUMENTS...: builds first, so that the control plane does not idle meanwhile.
cargo_test() {
  local cargo=(cargo test --locked --manifest-path "$crate/Cargo.toml" --profile "$1" --test all)
  "${cargo[@]}" --no-run
  run "${cargo[@]}" -- --include-ignored --test-threads=1 "${@:2}"
}

case ${1:-} in
  demo) cargo_test test --nocapture cluster::demo ;;
  test) cargo_test test --skip cluster::cost "${@:2}" ;;
  measure) cargo_test release --nocapture cluster::cost ;;
  run | start | stop) "$@" ;;
  *) sed -n '2,/^set /s/^# \?//p' "$script" >&2 && exit 2 ;;
esac
