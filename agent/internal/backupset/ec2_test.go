package backupset

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

func TestTheClockIsEC2s(t *testing.T) {
	for _, ahead := range []time.Duration{0, 7 * time.Hour, -400 * day} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
			fmt.Fprint(w, "<DescribeSnapshotsResponse/>")
		}))
		started := time.Now()
		_, clock, err := ListWithClock(t.Context(), ec2.New(ec2.Options{Region: "us-east-1", BaseEndpoint: &server.URL}), "db")
		server.Close()
		// It may lag by the date's fraction of a second, but must not lead, or a set would be made before its period.
		if lag := ahead - time.Duration(clock); err != nil || lag < 0 || lag > time.Second+time.Since(started) || ahead == 0 && clock != 0 {
			t.Errorf("EC2 is %s ahead, and the clock says %s, with error %v", ahead, time.Duration(clock), err)
		}
	}
}
