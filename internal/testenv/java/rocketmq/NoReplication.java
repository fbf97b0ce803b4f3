import org.apache.rocketmq.store.ha.DefaultHAService;

/** Keeps the replication port closed: the stock service binds it on every interface. */
public class NoReplication extends DefaultHAService {
    @Override
    public void start() {
        groupTransferService.start();
    }

    @Override
    public void shutdown() {}
}
