#!/bin/bash
# Usage: baseline.sh VOLUME_ID:DEVICE:MOUNT...
# The benchmark's yardstick: the same boot as a plain script on the AWS CLI, with its default waiters.
# It formats whatever blkid does not recognise, so never use it for real.
set -euo pipefail

# Older releases of the CLI need the slash.
AWS_EC2_METADATA_SERVICE_ENDPOINT+=/
imds() { curl -sf -H "X-aws-ec2-metadata-token: $token" "${AWS_EC2_METADATA_SERVICE_ENDPOINT}latest/meta-data/$1"; }
aws() { /usr/bin/aws --endpoint-url "$AWS_ENDPOINT_URL" --region "$region" "$@" >/dev/null; }

token=$(curl -sf -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' "${AWS_EC2_METADATA_SERVICE_ENDPOINT}latest/api/token")
instance=$(imds instance-id) region=$(imds placement/region) group=$(imds tags/instance/aws:autoscaling:groupName)

for volume; do
  IFS=: read -r id device mount <<<"$volume"
  mountpoint -q "$mount" && continue
  aws ec2 wait volume-available --volume-ids "$id"
  aws ec2 attach-volume --volume-id "$id" --instance-id "$instance" --device "$device"
  aws ec2 wait volume-in-use --volume-ids "$id"
  link=/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_${id/-/}
  until [[ -e $link ]]; do sleep 0.1; done
  blkid -p "$link" >/dev/null || mkfs.xfs -q -K "$link"
  mkdir -p "$mount"
  mount "$link" "$mount"
done

[[ -e /run/continued ]] || aws autoscaling complete-lifecycle-action --auto-scaling-group-name "$group" \
  --lifecycle-hook-name launch --instance-id "$instance" --lifecycle-action-result CONTINUE
touch /run/continued
