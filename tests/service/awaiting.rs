//! Async callers that await room in the queue.

use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};

use fairshard::service::Error;

use super::*;

#[tokio::test]
async fn many_tasks_get_through_a_short_queue_each_in_its_own_order() {
    let (_service, handle) = start(Config::default(), Options::default().queue_capacity(2));
    let add_agents = |task: usize| {
        let handle = handle.clone();
        tokio::spawn(async move {
            let mut sent = Vec::new();
            for number in 0..20 {
                sent.push(
                    handle
                        .send(move |a| a.add_agent(agent(format!("{task}.{number}"))))
                        .await
                        .unwrap(),
                );
            }
            let mut ids = Vec::new();
            for pending in sent {
                ids.push(pending.await.unwrap().unwrap());
            }
            ids
        })
    };
    for task in Vec::from_iter((0..100).map(add_agents)) {
        assert!(task.await.unwrap().is_sorted());
    }
    assert_eq!(handle.call_async(|allocator| allocator.agent_count()).await.unwrap(), 2001);
}

#[test]
fn a_call_that_is_cancelled_while_it_has_no_room_is_not_made_and_one_that_waits_is() {
    let (service, handle) = start(Config::default(), Options::default().queue_capacity(1));
    let ((entered, is_inside), (go_on, gate)) = (mpsc::channel(), mpsc::channel::<()>());
    handle.try_call(move |_| entered.send(()).map(|()| gate.recv())).unwrap();
    is_inside.recv().unwrap();
    handle.try_call(|_| ()).unwrap();
    assert!(matches!(handle.try_call(|_| ()), Err(Error::Full)));

    let mut context = Context::from_waker(Waker::noop());
    assert!(
        pin!(handle.call_async(|a| a.add_agent(agent("cancelled"))))
            .poll(&mut context)
            .is_pending()
    );
    let mut waiting = pin!(handle.call_async(|a| a.add_agent(agent("awaited"))));
    assert!(waiting.as_mut().poll(&mut context).is_pending());
    drop(go_on);
    let allocator = service.shutdown().unwrap();
    assert!(allocator.agent_id("cancelled").is_none() && allocator.agent_id("awaited").is_some());
    assert!(waiting.poll(&mut context).is_ready());
}
