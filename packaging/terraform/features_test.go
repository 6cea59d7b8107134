//go:build terraform

package terraform

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	records "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"go.yaml.in/yaml/v3"
)

const agentInS3 = "s3://agents/v1/node*agent {node_id}.deb"

// TestFeatures applies every optional input, and applies again while nodeagent is at work.
func TestFeatures(t *testing.T) {
	t.Parallel()
	r := newRoot(t, "features")
	r.AgentURL = agentInS3
	r.apply(t)
	created := r.state(t)
	outputs := created.cluster("features")
	zone := only(t, "zones", created.find("", "aws_route53_zone")).ID
	m := newMachineWithBucket(t, region, agentInS3).bootValid(t, outputs.Userdata["00"])

	t.Run("config", func(t *testing.T) { checkSections(t, m, zone) })
	t.Run("templates", func(t *testing.T) { checkTemplates(t, created) })
	t.Run("alarms", func(t *testing.T) { checkAlarms(t, created) })
	t.Run("roles", func(t *testing.T) { checkFeatureRoles(t, m, created) })
	t.Run("a node works with the shared role", func(t *testing.T) {
		expectText(t, "doctor", simulate(t, m, created, simulatedRole(t, created, outputs.Role.Name)).readPeerSecret(), "pass ")
	})
	t.Run("a node works with its own role", func(t *testing.T) {
		expectText(t, "doctor", simulate(t, m, created, simulatedRole(t, created, outputs.Roles["00"].Name)).readPeerSecret(), "IAM denies ssm:GetParameter")
	})
	t.Run("records", func(t *testing.T) {
		equal(t, "dns_names", outputs.DNSNames, map[string]string{"00": "db-00.features.internal", "01": "db-01.features.internal", "B": "db-b.features.internal"})
		equal(t, "records", addresses(t, zone), map[string]string{"db-00": "192.0.2.1 5", "db-01": "192.0.2.1 5", "db-b": "192.0.2.1 5"})
	})

	upsert(t, zone, outputs.DNSNames["01"], "10.0.2.7")
	upsert(t, zone, outputs.DNSNames["B"], "10.0.3.7")
	old := instanceOf(t, "features-01")
	startSurge(t, "features-01", old)

	t.Run("a plan is empty during a surge, and after nodes have set their names", func(t *testing.T) { r.expectSettled(t) })

	t.Run("an apply changes neither a surge nor a name's value", func(t *testing.T) {
		r.Changed = true
		r.apply(t)
		group := describeGroup(t, "features-01")
		equal(t, "instance type", string(describeTemplate(t, group).InstanceType), "m5d.xlarge")
		equal(t, "target groups", group.TargetGroupARNs, nil)
		equal(t, "desired capacity", *group.DesiredCapacity, 2)
		var protected []string
		for _, instance := range group.Instances {
			if *instance.ProtectedFromScaleIn {
				protected = append(protected, *instance.InstanceId)
			}
		}
		equal(t, "protected instances", protected, []string{old})
		equal(t, "records, less the removed node's", addresses(t, zone), map[string]string{"db-00": "192.0.2.1 5", "db-01": "10.0.2.7 10"})
	})
}

func checkSections(t *testing.T, m machine, zone string) {
	t.Helper()
	type sections struct {
		Hooks, Health, Backup, DNS map[string]any
		InstanceStore              map[string]any `yaml:"instance_store"`
	}
	var got, want sections
	check(t, yaml.Unmarshal([]byte(read(t, m.path("etc/nodeagent/config.yaml"))), &got))
	check(t, yaml.Unmarshal([]byte(`
hooks: {script: null, prepare: "echo 'prepared'\ntrue", prepare_timeout: 5m}
health: {check: test -n "$NODE_IP", leader: "false", every: 5s, timeout: 4s, failures: 2, metrics_file: /run/node.prom, publish: true}
backup: {every: 6h, at: "03:00", keep: 28, keep_daily: 14, keep_weekly: 8, keep_monthly: 12, before: sync, after: "true", timeout: 1m,
  copy: {region: us-west-2, kms_key: alias/backups, keep: 7}}
instance_store: {mount: /scratch, filesystem: ext4, mkfs_options: [-m0], options: [noatime], owner: "1:1", mode: "0700", required: false}
dns: {zone_id: `+zone+`, name: "DB-{node_id}.features.internal.", ttl: 10s}`), &want))
	equal(t, "the config", got, want)
	expectText(t, "the config", read(t, m.path("etc/nodeagent/config.yaml")), `"json_key": "key"`, `"refresh": "5m"`, `"on_change": "true"`)
	equal(t, "lifecycle.terminate_hook", m.config(t).Lifecycle.TerminateHook, "nodeagent-terminate")
}

func checkTemplates(t *testing.T, s state) {
	t.Helper()
	for id, want := range map[string]string{"00": "ami-1e749f67 i4i.large operators", "01": "ami-12c6146b m5d.large operators"} {
		group := describeGroup(t, "features-"+id)
		template := describeTemplate(t, group)
		equal(t, "image, type and key", fmt.Sprint(*template.ImageId, " ", template.InstanceType, " ", aws.ToString(template.KeyName)), want)
		root := only(t, "mappings", template.BlockDeviceMappings)
		equal(t, "root volume", fmt.Sprintln(*root.DeviceName, *root.Ebs.VolumeSize, root.Ebs.VolumeType, *root.Ebs.Encrypted, *root.Ebs.DeleteOnTermination), "/dev/sda1 30 gp3 true true\n")
		equal(t, "root key", *root.Ebs.KmsKeyId, s.find("", "aws_kms_key")[1].ARN)
		equal(t, "target groups", group.TargetGroupARNs, []string{only(t, "target groups", s.find("", "aws_lb_target_group")).ARN})
		node := describeNode(t, "features-"+id)
		equal(t, "size", node.MinDesiredMax, [3]int32{1, 1, 2})
		equal(t, "hooks", node.Hooks, map[string]string{"nodeagent-launch": launchHook, "nodeagent-terminate": terminateHook})
		equal(t, "instance profile", node.InstanceProfileName, s.cluster("features").Roles[id].Name)
	}
}

func checkFeatureRoles(t *testing.T, m machine, s state) {
	t.Helper()
	outputs := s.cluster("features")
	for id, role := range map[string]string{"": outputs.Role.Name, "00": outputs.Roles["00"].Name, "01": outputs.Roles["01"].Name} {
		want := expectedGrants(t, m.agent(t, "iam-policy", "--nodes", cmp.Or(id, "00,01,B")), "features", id, outputs)
		want.allow("arn:aws:s3:::agents/v1/node${*}agent {node_id}.deb", nil, "s3:GetObject")
		want.allow("*", nil, "ssm:UpdateInstanceInformation", "ssmmessages:CreateControlChannel", "ssmmessages:CreateDataChannel",
			"ssmmessages:OpenControlChannel", "ssmmessages:OpenDataChannel")
		equal(t, "the grants of "+role, parseGrants(t, rolePolicy(t, s, "features", role)), want)
	}
}

// startSurge does what `nodeagent roll --surge` does before it waits.
func startSurge(t *testing.T, group, old string) {
	t.Helper()
	_, err := moto.groups.SetInstanceProtection(t.Context(), &autoscaling.SetInstanceProtectionInput{
		AutoScalingGroupName: &group, InstanceIds: []string{old}, ProtectedFromScaleIn: new(true),
	})
	check(t, err)
	_, err = moto.groups.SetDesiredCapacity(t.Context(), &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: &group, DesiredCapacity: new(int32(2))})
	check(t, err)
}

func upsert(t *testing.T, zone, name, address string) {
	t.Helper()
	_, err := moto.dns.ChangeResourceRecordSets(t.Context(), &route53.ChangeResourceRecordSetsInput{
		HostedZoneId: &zone,
		ChangeBatch: &records.ChangeBatch{Changes: []records.Change{{
			Action: records.ChangeActionUpsert,
			ResourceRecordSet: &records.ResourceRecordSet{
				Name: &name, Type: records.RRTypeA, TTL: new(int64(10)), ResourceRecords: []records.ResourceRecord{{Value: &address}},
			},
		}}},
	})
	check(t, err)
}

// addresses returns each A record's value and TTL, by its first label.
func addresses(t *testing.T, zone string) map[string]string {
	t.Helper()
	found, err := moto.dns.ListResourceRecordSets(t.Context(), &route53.ListResourceRecordSetsInput{HostedZoneId: &zone})
	check(t, err)
	all := map[string]string{}
	for _, set := range found.ResourceRecordSets {
		if set.Type == records.RRTypeA {
			label, _, _ := strings.Cut(*set.Name, ".")
			all[label] = fmt.Sprintf("%s %d", *only(t, "values", set.ResourceRecords).Value, *set.TTL)
		}
	}
	return all
}
