package aws_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/muster/muster/aws"
	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

func Example() {
	ctx := context.Background()
	config := aws.Config{Region: "us-east-1", Bucket: "muster-records"}
	// Without this line the credentials are those of the AWS CLI.
	config.AWS = awstest.New(awstest.Config{Delays: awstest.Delays{Boot: time.Nanosecond}}).AWSConfig()

	cloud, err := aws.New(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster-a"})
	if err != nil {
		log.Fatal(err)
	}
	group, err := client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name: "web", Size: new(2), Zones: []string{"us-east-1a", "us-east-1b"},
		Template:   provider.Template{MachineType: "t3.small", Image: "node", Network: "main"},
		Extensions: provider.Extend(aws.InstanceExtension{Subnets: []string{"private-a", "private-b"}, InstanceProfile: "node"}),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(group.Status.Members), group.Status.State)
	// Output: 2 Running
}
