//go:build terraform

package terraform

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// callMoto speaks the JSON protocol, for the services of which the agent has no client.
func callMoto[Reply any](t *testing.T, service, target string, request map[string]any) (reply Reply) {
	t.Helper()
	body, err := json.Marshal(request)
	check(t, err)
	post, err := http.NewRequestWithContext(t.Context(), http.MethodPost, moto.url, bytes.NewReader(body))
	check(t, err)
	post.Header.Set("Content-Type", "application/x-amz-json-1.0")
	post.Header.Set("X-Amz-Target", target)
	post.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/"+region+"/"+service+"/aws4_request, SignedHeaders=host, Signature=0")
	response, err := http.DefaultClient.Do(post)
	check(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || len(body) > 0 && json.Unmarshal(body, &reply) != nil {
		t.Fatalf("%s: %s %s %v", target, response.Status, body, err)
	}
	return reply
}

type alarm struct {
	Namespace, MetricName, Statistic, ComparisonOperator, TreatMissingData string
	Dimensions                                                             []struct{ Name, Value string }
	Period, EvaluationPeriods                                              int
	Threshold                                                              float64
	AlarmActions, InsufficientDataActions, OKActions                       []string
}

func checkAlarms(t *testing.T, s state) {
	t.Helper()
	topic := only(t, "topics", s.find("", "aws_sns_topic")).ARN
	for _, group := range s.cluster("features").GroupNames {
		equal(t, "the group's metric", aws.ToString(only(t, "metrics", describeGroup(t, group).EnabledMetrics).Metric), "GroupInServiceInstances")
		found := callMoto[struct{ MetricAlarms []alarm }](t, "monitoring", "GraniteServiceVersion20100801.DescribeAlarms", map[string]any{"AlarmNames": []string{group + "-no-instance"}})
		// Every minute of the 30 that a roll gives a node must be without an instance.
		equal(t, "the alarm", only(t, "alarms", found.MetricAlarms), alarm{
			Namespace: "AWS/AutoScaling", MetricName: "GroupInServiceInstances", Dimensions: []struct{ Name, Value string }{{"AutoScalingGroupName", group}},
			Statistic: "Maximum", ComparisonOperator: "LessThanThreshold", Threshold: 1, Period: 60, EvaluationPeriods: 30,
			TreatMissingData: "missing", AlarmActions: []string{topic}, InsufficientDataActions: []string{topic},
		})
	}
	target := only(t, "targets", s.find("module.features", "aws_cloudwatch_event_target"))
	equal(t, "the rule's target", target.ARN, topic)
	_, role, _ := strings.Cut(target.RoleARN, "/")
	equal(t, "the target may publish", len(parseGrants(t, rolePolicy(t, s, "features", role))["sns:Publish "+topic]), 1)
	checkEventPattern(t)
}

// checkEventPattern has moto match sample events against the module's pattern. moto cannot send to a topic,
// so a second rule with that pattern sends to a log.
func checkEventPattern(t *testing.T) {
	t.Helper()
	events := func(action string, request map[string]any) { callMoto[any](t, "events", "AWSEvents."+action, request) }
	rule := callMoto[struct{ EventPattern, State string }](t, "events", "AWSEvents.DescribeRule", map[string]any{"Name": "features-unhealthy"})
	equal(t, "the rule's state", rule.State, "ENABLED")
	events("CreateEventBus", map[string]any{"Name": "samples"})
	events("PutRule", map[string]any{"EventBusName": "samples", "Name": "samples", "EventPattern": rule.EventPattern})
	events("PutTargets", map[string]any{"EventBusName": "samples", "Rule": "samples", "Targets": []any{
		map[string]string{"Id": "log", "Arn": "arn:aws:logs:" + region + ":123456789012:log-group:matched"},
	}})
	callMoto[any](t, "logs", "Logs_20140328.CreateLogGroup", map[string]any{"logGroupName": "matched"})

	send := func(cluster, resource, changed, status string) {
		detail, err := json.Marshal(map[string]any{
			"changed-tag-keys": []string{changed}, "service": "ec2", "resource-type": resource, "version": 3,
			"tags": map[string]string{"Name": cluster + "-00", "node_id": "00", "nodeagent:cluster": cluster, "nodeagent:status": status},
		})
		check(t, err)
		events("PutEvents", map[string]any{"Entries": []any{
			map[string]string{"EventBusName": "samples", "Source": "aws.tag", "DetailType": "Tag Change on Resource", "Detail": string(detail)},
		}})
	}
	const at = " 2026-01-02T03:04:05Z"
	bad := []string{"failed" + at + " configure_cluster_node exited 1", "unhealthy" + at, "unhealthy" + at + " health.check exited 1"}
	well := []string{
		"healthy" + at, "healthy" + at + " failing", "healthy" + at + " new", "healthy" + at + " leader", "launching" + at,
		"ready" + at + " i-0123456789abcdef0", "leaving" + at, "leaving" + at + " handed over", "leaving" + at + " drain failed",
	}
	for _, status := range slices.Concat(well, bad) {
		send("features", "instance", "nodeagent:status", status)
	}
	send("features-prod", "instance", "nodeagent:status", "unhealthy"+at+" in another cluster")
	send("features", "instance", "nodeagent:handover", "unhealthy"+at+" and another tag changed")
	send("features", "image", "nodeagent:status", "unhealthy"+at+" in an image's tags")

	var matched []string
	for _, logged := range callMoto[struct{ Events []struct{ Message string } }](t, "logs", "Logs_20140328.FilterLogEvents", map[string]any{"logGroupName": "matched"}).Events {
		var event struct {
			Detail struct{ Tags map[string]string }
		}
		check(t, json.Unmarshal([]byte(logged.Message), &event))
		matched = append(matched, event.Detail.Tags["nodeagent:status"])
	}
	equal(t, "the states that raise the alarm", sorted(matched), bad)
}
