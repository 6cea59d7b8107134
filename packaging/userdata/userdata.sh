#!/bin/bash
# EC2 userdata that installs and starts nodeagent. Set four things: url, sha256, config and hooks.

# A .deb, an .rpm, or the bare binary. The binary needs the image to have xfsprogs or e2fsprogs.
# s3://BUCKET/KEY is fetched with the instance's role. Do not use a presigned URL: it expires.
url='https://example.com/nodeagent-linux-amd64'
# Its line in SHA256SUMS.
sha256='0000000000000000000000000000000000000000000000000000000000000000'

config() {
  cat <<'END_OF_CONFIG'
volumes:
  - device: /dev/sdf
    tags: {Name: "kafka-data-{node_id}"}
    mount: /var/lib/kafka
    owner: kafka:kafka
files:
  - path: /etc/kafka/broker.env
    content: "BROKER_ID={node_id}\n"
hooks:
  script: /etc/nodeagent/hooks.sh
lifecycle:
  launch_hook: kafka-launch
END_OF_CONFIG
}

hooks() {
  cat <<'END_OF_HOOKS'
configure_cluster_node() {
  systemctl enable kafka
  systemctl start kafka
}

wait_for_healthy_cluster() {
  local node_ip=$2
  until (: >"/dev/tcp/$node_ip/9092") 2>/dev/null; do sleep 2; done
}
END_OF_HOOKS
}

# ---- The same on every node. The Terraform module uses what follows, less comments and indents. ----
set -euo pipefail

fail() {
  echo "nodeagent userdata: $*" >&2
  exit 1
}

# The network may come up late, and another package manager may hold the lock.
retry() {
  for pause in 1 2 4 8 15 30 30 30; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}

# A fresh image may have no package lists, which matters only if a dependency is missing.
install_deb() {
  export DEBIAN_FRONTEND=noninteractive
  apt-get install -y "$1" || { apt-get update && apt-get install -y "$1"; }
}

# The query is kept out of messages, as it may hold a signature.
source=${url%%\?*}
download() { curl -gsS --connect-timeout 10 -m 300 -o "$file" "$@"; }
fetch() { download -fL --url "$url"; }

# Only an s3:// url needs this block. It signs the request itself, since curl before 7.75 cannot, and
# later versions differ in what they sign. Credentials go only to builtins and through pipes, so
# they are in no process's arguments and in no file.
if [[ $url == s3://* ]]; then
  source=$url

  metadata() {
    curl -fsS --noproxy '*' -m 5 "${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest/$1" "${@:2}"
  }
  lookup() { echo "header = \"X-aws-ec2-metadata-token: $token\"" | metadata "meta-data/$1" -K -; }
  credential() { [[ $credentials =~ \"$1\"\ *:\ *\"([^\"]+) ]] && echo "${BASH_REMATCH[1]//\\/}"; }

  # encode TEXT KEEP PREFIX prints each byte in hex after PREFIX, unless it matches the pattern KEEP.
  encode() {
    local LC_ALL=C i code
    for ((i = 0; i < ${#1}; i++)); do
      printf -v code %d "'${1:i:1}"
      if [[ ${1:i:1} =~ $2 ]]; then printf %s "${1:i:1}"; else printf %s%02X "$3" $((code & 255)); fi
    done
  }
  # xor HEX COUNT MASK prints COUNT raw bytes: those of HEX and then zeros, each XORed with MASK.
  xor() {
    local i byte
    for ((i = 0; i < $2; i++)); do
      printf -v byte '\\x%02x' $((16#0${1:i*2:2} ^ $3))
      printf %b "$byte"
    done
  }
  digest() { sha256sum | cut -c-64; }
  # hmac KEY TEXT is HMAC-SHA256, for a key of up to 64 bytes. The key and the result are in hex.
  hmac() {
    local inner
    inner=$({ xor "$1" 64 0x36 && printf %s "$2"; } | digest)
    { xor "$1" 64 0x5c && xor "$inner" 32 0; } | digest
  }

  # Prints curl's options for a GET of $path from $endpoint, signed with Signature Version 4.
  signed_headers() {
    local now scope headers request key part names='host;x-amz-content-sha256;x-amz-date;x-amz-security-token'
    now=$(date -u +%Y%m%dT%H%M%SZ)
    scope=${now%T*}/$region/s3/aws4_request
    headers=("host:${endpoint#*://}" x-amz-content-sha256:UNSIGNED-PAYLOAD "x-amz-date:$now" "x-amz-security-token:$(credential Token)")
    request=$({ printf '%s\n' GET "$path" '' "${headers[@]}" '' "$names" && printf UNSIGNED-PAYLOAD; } | digest)
    key=$(encode "AWS4$(credential SecretAccessKey)" '^$' '')
    for part in ${scope//\// } $'AWS4-HMAC-SHA256\n'"$now"$'\n'"$scope"$'\n'"$request"; do key=$(hmac "$key" "$part"); done
    printf 'header = "%s"\n' "${headers[@]}" \
      "Authorization: AWS4-HMAC-SHA256 Credential=$(credential AccessKeyId)/$scope, SignedHeaders=$names, Signature=$key"
  }

  read_identity() {
    token=$(metadata api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 300') &&
      region=${bucket_region:-$(lookup placement/region)} &&
      domain=$(lookup services/domain) &&
      role=$(lookup iam/security-credentials/) &&
      credentials=$(lookup "iam/security-credentials/$role") &&
      credential Token >/dev/null
  }

  fetch() {
    local token region domain role credentials endpoint path reply
    if ! read_identity; then
      echo 'there are no credentials; check the instance profile' >&2
      return 1
    fi
    # The bucket goes in the path, since one with a dot in its name would not match S3's certificate.
    # With no IPv4 address, only the dual-stack name can be reached.
    endpoint=${AWS_ENDPOINT_URL_S3:-https://s3.$(lookup local-ipv4 &>/dev/null || echo dualstack.)$region.$domain}
    path=/$(encode "${url#s3://}" '[A-Za-z0-9._~/-]' %)
    reply=$(signed_headers | download -K - -D - -w 'status %{http_code}' --path-as-is --url "$endpoint$path") || return
    [[ $reply == *'status 200' ]] && return
    # The next attempt goes to the bucket's own region.
    [[ ${reply,,} =~ x-amz-bucket-region:\ ([a-z0-9-]+) ]] && bucket_region=${BASH_REMATCH[1]}
    # The rest of S3's error can repeat the session token.
    [[ $(<"$file") =~ \<Message\>([^<]*) ]]
    echo "S3 in $region answered ${reply##*status }: ${BASH_REMATCH[1]-}" >&2
    return 1
  }
fi

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
file=$dir/nodeagent
case $source in *.deb | *.rpm) file+=.${source##*.} ;; esac

retry fetch || fail "cannot fetch $source; check the URL, its permissions and this subnet's route to it"
sha256sum -c --status <<<"$sha256  $file" ||
  fail "$source does not have the SHA-256 $sha256; take the URL and the sum from the same build"

# The rpm only recommends mdadm, and an image may have dnf skip such packages.
case $file in
  *.deb) retry install_deb "$file" ;;
  *.rpm) retry yum install -y --setopt=install_weak_deps=1 "$file" ;;
  *) install -m 0755 "$file" /usr/bin/nodeagent ;;
esac || fail "cannot install $source; the cause is above"

mkdir -p /etc/nodeagent
(
  umask 077
  hooks >/etc/nodeagent/hooks.sh
  config >/etc/nodeagent/config.yaml
)
nodeagent install

systemctl start --no-block nodeagent-volumes.service nodeagent-watch.service
# This waits for the verdict, so that a failure shows in `cloud-init status`. A hook must therefore
# use --no-block to start a unit that is ordered after cloud-final.service.
# The journal holds the hooks' output and is not shown, since this script's output goes to the console.
systemctl start nodeagent.service || fail "nodeagent failed; run 'nodeagent status' for the cause and the next step"
