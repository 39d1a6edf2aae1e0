//! One seed: people, faults and crashes by turns, and then a stretch of steady work.

use std::{sync::Arc, time::Duration};

use drover_actors::{EventKind, PlanOptions};
use drover_pools::Scale;
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    checker::{Checker, Line, SMALL_MAX, text},
    clients, jobs,
};
use crate::{support::*, torture::Outcome};

const TURNS: usize = 10;
const MAX: usize = 6;
/// After this a person stops waiting for a command.
const PATIENCE: Duration = Duration::from_secs(50);
/// Longer than any of the pool's timers that can end in a write, so that a pool which writes nothing for this long is at rest.
const REST: Duration = Duration::from_secs(100);
const EFFECTS: [&str; 6] = ["lose_reply", "lose_request", "arrive_late", "error", "error_after", "hang"];

struct Scenario<'a> {
    world: &'a mut World,
    checker: Checker,
    rng: Rng,
    min: usize,
    /// The pool's fields, but for those that change.
    settings: String,
    attribute: &'static str,
    /// Only the store says who has closed a node.
    has_lost_store: bool,
    crashes: usize,
}

pub async fn play(world: &mut World, seed: u64) -> Outcome {
    let (checker, mut rng) = (Checker::new(world), Rng::with_seed(seed));
    let own = checker.clone();
    world.tap = Box::new(move |_, _, inner| Arc::new(Line { checker: own.clone(), inner }));
    world.add_nomad();
    world.supervise();
    tokio::task::spawn_local(clients::run(checker.clone()));

    if rng.bool() {
        world.nomad.order(json!({"do": "lottery", "seed": seed}));
    }
    let min = rng.usize(..3);
    let settings = format!(
        "min: {min}, max: {MAX}, disruption_budget: {}, cooldown: 20s, join_timeout: 50s",
        rng.u8(1..=2)
    );
    checker.note(&settings);
    checker.book().asked = min;
    checker.book().image = "ubuntu-24.04";
    let mut scenario = Scenario {
        world,
        checker,
        rng,
        min,
        settings,
        attribute: "meta.server",
        has_lost_store: false,
        crashes: 0,
    };
    scenario.narrate();
    scenario.apply().await;
    for _ in 0..3 {
        scenario.submit();
    }
    for _ in 0..TURNS {
        pass([0, 3, 15, 30, 45, 80][scenario.rng.usize(..6)]).await;
        scenario.turn().await;
    }
    scenario.come_to_rest().await;

    let book = std::mem::take(&mut *scenario.checker.book());
    let counts = [book.writes, book.deletes, book.drains, scenario.crashes];
    Outcome { breaches: book.breaches, trace: book.trace, counts }
}

impl Scenario<'_> {
    /// Puts the present process's decisions into the trace.
    fn narrate(&self) {
        let (mut events, checker) = (self.world.engine.events(), self.checker.clone());
        tokio::task::spawn_local(async move {
            while let Some(event) = events.next().await {
                if let EventKind::Decided { reason, .. } = event.kind {
                    checker.note(format_args!(" the pool: {reason}"));
                }
            }
        });
    }

    fn change(&self, what: impl std::fmt::Display) {
        self.checker.note(format_args!("== {what}"));
        self.checker.book().epoch += 1;
        self.checker.book().changed = Some(Instant::now());
    }

    async fn apply(&mut self) {
        let source =
            |size: &str| CLOUD.replace("cx23", size).replace("ubuntu-24.04", self.checker.book().image);
        let sources = format!(
            "[{}, {}]",
            source("cx23").replace("spec:", &format!("max: {SMALL_MAX}, spec:")),
            source("cx33")
        );
        let nomad = format!("{{ node_class: worker, node_attribute: {} }}", self.attribute);
        let manifest = pool(&format!("{}, nomad: {nomad}, sources: {sources}", self.settings));
        let mut options = PlanOptions::default();
        options.take_over = true;
        let apply = async {
            self.world.engine.apply(&self.world.try_plan(&manifest, &options).await?)?.finish().await
        };
        let outcome = timeout(PATIENCE, apply).await;
        self.checker.note(format_args!(
            "the apply ends: {:?}",
            outcome.map(|report| report.map(|report| report.failed))
        ));
        for run in self.world.engine.runs() {
            run.canceller().cancel();
        }
    }

    async fn scale(&mut self, scale: Scale) {
        self.change(format_args!("{}", json!(scale)));
        let outcome = timeout(PATIENCE, self.world.pools.scale(&scale)).await;
        self.checker
            .note(format_args!("it ends: {:?}", outcome.map(|status| status.map(|status| status.machines))));
    }

    fn submit(&mut self) {
        let id = self.rng.choice(jobs::IDS).unwrap();
        let job = jobs::random(id, &mut self.rng);
        self.run_job(job);
    }

    fn run_job(&self, job: Value) {
        self.change(&job);
        self.checker.book().jobs.insert(text(&job["id"]), job.clone());
        self.world.nomad.order(job);
    }

    fn names(&self) -> Vec<String> {
        self.world.cloud.machines().iter().map(|server| text(&server["name"])).collect()
    }

    /// A person changes a node that takes work. One that is on its way out may go before any pool could know.
    fn edit_node(&mut self) {
        let mut nodes = self.world.nodes();
        nodes.retain(|node| node["eligible"] == true && node["status"] == "ready");
        let Some(node) = self.rng.choice(nodes) else { return };
        let mut command = json!({"do": "node", "name": node["name"]});
        match self.rng.u8(..4) {
            0 => command["meta"] = json!({"drover.keep": "true"}),
            1 => command["dynamic_volumes"] = json!(["scratch"]),
            2 => command["meta"] = json!({"drover.keep": null, "maintenance": "true"}),
            _ => {
                let server =
                    self.world.cloud.machines().into_iter().find(|server| server["name"] == node["name"]);
                let Some(server) = server else { return };
                self.change(format_args!("someone protects {}", node["name"]));
                return self.world.cloud.order(json!({"do": "edit", "id": server["id"], "fields": {"protection": {"delete": true, "rebuild": true}}}));
            }
        }
        self.change(&command);
        self.world.nomad.order(command);
    }

    fn cut_links(&mut self) {
        let (names, is_total) = (self.names(), self.rng.bool());
        let status = self.rng.choice(["down", "down", "disconnected"]).unwrap();
        let cut = if is_total { names } else { self.rng.choice(names).into_iter().collect() };
        self.change(format_args!("{cut:?} are cut off, and {status}"));
        let book = &mut *self.checker.book();
        // A trial that is cut short says nothing.
        book.tried.clear();
        book.is_link_down |= is_total;
        book.cut_off.extend(cut.into_iter().map(|name| (name, status)));
    }

    fn mend_links(&self) {
        self.change("the links are back, and the faults end");
        for simulator in [&self.world.cloud, &self.world.nomad] {
            simulator.order(json!({"do": "clear_faults"}));
        }
        let book = &mut *self.checker.book();
        book.cut_off.clear();
        book.is_link_down = false;
    }

    fn arm_fault(&mut self) {
        let (simulator, request) = match self.rng.u8(..6) {
            0 => (&self.world.cloud, "POST *"),
            1 => (&self.world.cloud, "DELETE *"),
            2 => (&self.world.cloud, "GET *"),
            3 => (&self.world.nomad, "GET *"),
            _ => (&self.world.nomad, "POST *"),
        };
        let fault = json!({
            "do": "fault", "request": request, "effect": self.rng.choice(EFFECTS), "status": 502, "seconds": 2,
            "skip": self.rng.u8(..3), "times": ([1, 1, 2, 5][self.rng.usize(..4)]),
        });
        self.change(&fault);
        self.checker.book().has_faults = true;
        simulator.order(fault);
    }

    async fn resize(&mut self) {
        let names = self.names();
        let mut scale = match self.rng.choice(&names) {
            Some(name) if self.rng.u8(..3) == 0 => Scale::remove("workers", name),
            _ => Scale::new("workers", self.rng.usize(self.min..=MAX.min(names.len() + 2)) as u32),
        };
        scale.force = self.rng.u8(..6) == 0;
        {
            let book = &mut *self.checker.book();
            book.asked = MAX + 2;
            book.has_shrunk = true;
            if scale.force {
                book.forced.extend(names);
            }
        }
        self.scale(scale).await;
    }

    async fn turn(&mut self) {
        match self.rng.u8(..30) {
            ..7 => self.submit(),
            7..13 => {
                let jobs: Vec<Value> = self.checker.book().jobs.values().cloned().collect();
                if let Some(mut job) = self.rng.choice(jobs) {
                    job["count"] = json!(if job["type"].is_null() && self.rng.bool() { 1 } else { 0 });
                    self.run_job(job);
                }
            }
            13..15 => self.edit_node(),
            15..17 => self.cut_links(),
            17..19 => self.mend_links(),
            19..21 => self.arm_fault(),
            21..23 => self.resize().await,
            23 => {
                let Some(server) = self.rng.choice(self.world.cloud.machines()) else { return };
                self.change(format_args!("{} stops", server["name"]));
                self.checker.book().stopped.insert(text(&server["name"]));
                self.checker.book().tried.clear();
                self.world
                    .cloud
                    .order(json!({"do": "edit", "id": server["id"], "fields": {"status": "off"}}));
            }
            24 => {
                let image =
                    if self.checker.book().image == "debian-13" { "ubuntu-24.04" } else { "debian-13" };
                self.change(format_args!("the image becomes {image}"));
                self.checker.book().image = image;
                self.checker.book().asked = MAX + 2;
                self.checker.book().tried.clear();
                self.apply().await;
            }
            25 => {
                self.attribute = if self.attribute == "meta.server" { "meta.sevrer" } else { "meta.server" };
                self.change(format_args!("`node_attribute` becomes {}", self.attribute));
                self.checker.book().has_faults = true;
                self.apply().await;
            }
            26 => {
                self.scale(Scale::set_paused("workers", true)).await;
                let written = self.checker.book().drains;
                pass(self.rng.u64(..40)).await;
                if self.checker.book().drains > written {
                    self.checker.breach("a paused pool has drained a node".to_owned());
                }
                self.scale(Scale::set_paused("workers", false)).await;
            }
            27 if self.rng.bool() => {
                self.change("the store is lost");
                self.checker.book().tried.clear();
                self.checker.book().has_faults = true;
                self.has_lost_store = true;
                self.world.lose_store();
                self.narrate();
                self.apply().await;
            }
            _ => {
                // Most crashes come in the middle of something.
                let _ =
                    timeout(Duration::from_secs(40), self.world.store.freeze_after(self.rng.u32(1..6))).await;
                self.checker.note("== the process dies");
                self.crashes += 1;
                self.world.restart();
                self.narrate();
            }
        }
    }

    /// With the faults over and the work steady, the pool must stop writing, and hold all the work that it can.
    async fn come_to_rest(&mut self) {
        self.mend_links();
        self.attribute = "meta.server";
        self.apply().await;
        pass(30).await;
        self.change("the work is steady");
        self.checker.book().has_faults = false;
        let began = Instant::now();
        while self.checker.book().last_write.max(Some(began)).is_some_and(|last| last.elapsed() < REST) {
            if began.elapsed() > REST * 12 {
                return self.checker.breach("churn: the pool never comes to rest".to_owned());
            }
            pass(10).await;
        }
        let Some(status) = self.world.pools.list().await.unwrap().pop() else { return };
        self.checker.note(json!(status));
        let state = self.world.nomad.state();
        let has_room = self.names().len() < MAX && status.sources.iter().all(|source| source.error.is_none());
        let jobs = self.checker.book().jobs.clone();
        for (id, job) in jobs.iter().filter(|(id, _)| state["queued_by_job"][id] != 0) {
            if has_room && jobs::can_run(job) {
                self.checker.breach(format!("starved work: {id}"));
            }
        }
        let is_rolling = status.members.iter().any(|member| member.outdated);
        let is_left_closed = |node: &&Value| node["status"] == "ready" && node["eligible"] == false;
        if let Some(node) = state["nodes"].as_array().unwrap().iter().find(is_left_closed)
            && !is_rolling
            && !self.has_lost_store
            && status.state == "steady"
        {
            self.checker.breach(format!("a node is left closed: {}", node["name"]));
        }
    }
}
