package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// RocketMQ is an Apache RocketMQ name server with one broker.
type RocketMQ struct {
	options            BrokerOptions
	classpath          string
	dir                string
	nameServer, broker Process
	// The broker also listens two below its port.
	nameServerPort, brokerPort int
}

// StartRocketMQ starts a new name server and broker. Each setting is a line of broker.conf.
func StartRocketMQ(options BrokerOptions, settings ...string) (*RocketMQ, error) {
	rlog.SetLogLevel("fatal")
	r := &RocketMQ{options: options}
	return launch(r, func() error { return r.start(settings) })
}

const rocketMQProperties = `brokerName=broker-a
namesrvAddr=%s
bindAddress=%s
brokerIP1=%s
brokerIP2=%[2]s
listenPort=%[4]d
storePathRootDir=%s
autoCreateTopicEnable=false
mappedFileSizeCommitLog=67108864
mappedFileSizeConsumeQueue=600000
maxHashSlotNum=100000
maxIndexNum=400000
timerWheelEnable=false
enableCompaction=false
diskMaxUsedSpaceRatio=95
cleanFileForciblyEnable=false
waitTimeMillsInSendQueue=3000
maxTransferCountOnMessageInMemory=1000
`

const rocketMQLoginProperties = `authenticationEnabled=true
authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
initAuthenticationUser={"username":%q,"password":%q}
`

func (r *RocketMQ) start(settings []string) (err error) {
	if r.classpath, err = JavaClasspath(javaProjects, "rocketmq"); err != nil {
		return err
	}
	if r.dir, err = os.MkdirTemp("", "outbox-rocketmq-"); err != nil {
		return err
	}
	r.nameServerPort = FreePorts(4)
	r.brokerPort = r.nameServerPort + 3
	properties := fmt.Sprintf(rocketMQProperties,
		Address(r.nameServerPort), Loopback, r.options.host(), r.brokerPort, filepath.Join(r.dir, "store"))
	if login := r.options.Login; login != nil {
		properties += fmt.Sprintf(rocketMQLoginProperties, login.User, login.Password)
	}
	err = errors.Join(
		r.configure(&r.nameServer, "namesrv.NamesrvStartup", fmt.Sprintf("bindAddress=%s\nlistenPort=%d\n", Loopback, r.nameServerPort)),
		r.configure(&r.broker, "broker.BrokerStartup", properties+strings.Join(settings, "\n")))
	if err != nil {
		return err
	}
	if err := boot(&r.nameServer); err != nil {
		return err
	}
	return boot(&r.broker)
}

func (r *RocketMQ) configure(process *Process, class, properties string) error {
	config := filepath.Join(r.dir, class+".conf")
	process.LogFile = config + ".log"
	process.Command = func() *exec.Cmd {
		return r.java(context.Background(), "-Xms128m", "-Xmx768m", "org.apache.rocketmq."+class, "-c", config)
	}
	return os.WriteFile(config, []byte(properties), 0o600)
}

func (r *RocketMQ) java(ctx context.Context, args ...string) *exec.Cmd {
	common := []string{"-Duser.home=" + r.dir, "-Drocketmq.home.dir=" + r.dir, "--add-exports=java.base/sun.nio.ch=ALL-UNNAMED"}
	for _, pkg := range []string{"java.lang", "java.nio", "java.util", "jdk.internal.ref"} {
		common = append(common, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	return javaCommand(ctx, r.classpath, append(common, args...)...)
}

func boot(process *Process) error {
	earlier := len(process.Log())
	if err := process.Start(); err != nil {
		return err
	}
	return process.await(func(context.Context) error {
		if !strings.Contains(process.Log()[earlier:], "boot success") {
			return errors.New("it has not reported success")
		}
		return nil
	})
}

// Scheme implements Broker.
func (r *RocketMQ) Scheme() string { return "rocketmq" }

// Hosts implements Broker.
func (r *RocketMQ) Hosts() []string { return r.options.advertise(r.nameServerPort) }

// Ports implements Broker.
func (r *RocketMQ) Ports() []int { return []int{r.nameServerPort, r.brokerPort} }

// CreateTopic implements Broker.
func (r *RocketMQ) CreateTopic(ctx context.Context, topic Topic) error {
	login := cmp.Or(r.options.Login, &Login{})
	client, err := admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver([]string{Address(r.nameServerPort)})),
		admin.WithCredentials(primitive.Credentials{AccessKey: login.User, SecretKey: login.Password}))
	if err != nil {
		return err
	}
	defer client.Close()
	// Only this call makes the client sign its requests.
	_, _ = client.GetAllSubscriptionGroup(ctx, Address(r.brokerPort), time.Minute)
	err = client.CreateTopic(ctx, admin.WithTopicCreate(topic.Name), admin.WithBrokerAddrCreate(Address(r.brokerPort)),
		admin.WithReadQueueNums(topic.partitions()), admin.WithWriteQueueNums(topic.partitions()))
	if err != nil {
		return err
	}
	// CreateTopic ignores a refusal, so only the route proves success.
	return r.broker.await(func(ctx context.Context) error {
		_, err := client.FetchPublishMessageQueues(ctx, topic.Name)
		return err
	})
}

// Read implements Broker with RocketMQ's Java consumer.
func (r *RocketMQ) Read(ctx context.Context, topic string) ([]Record, error) {
	args := []string{quickStart, "ReadQueues", Address(r.nameServerPort), topic}
	if login := r.options.Login; login != nil {
		args = append(args, login.User, login.Password)
	}
	return readWithJava(r.java(ctx, args...))
}

// Kill implements Broker. The name server stays up.
func (r *RocketMQ) Kill(int) { r.broker.Stop(syscall.SIGKILL) }

// Restart implements Broker.
func (r *RocketMQ) Restart(int) error { return boot(&r.broker) }

// Close implements Broker.
func (r *RocketMQ) Close() {
	r.broker.Stop(syscall.SIGKILL)
	r.nameServer.Stop(syscall.SIGKILL)
	os.RemoveAll(r.dir)
}
