//! Opens a program of version 1 for an IPU.
//!
//! That version let a tile fetch any row by its index, and counted fewer temporaries. A gather that does not fit
//! any more is cut anew, which cannot change its result. If another step does not fit, new tiles could change how
//! it rounds, so the program keeps them and gets the host as its target.

use super::read::verified_cut;
use crate::error::Result;
use crate::lowered::Listing;
use crate::program::StepKind;
use crate::tile::{Cut, GivenTile, Order, Planner, Request, Target};
use crate::workers::Workers;

pub(super) struct Migration {
    host: Planner,
    warnings: Vec<String>,
    needs_the_host: bool,
}

impl Migration {
    pub fn new(order: Order) -> Migration {
        let host = Planner::new(&Target::host(), None, Workers::Counted(1), order);
        Migration { host, warnings: Vec::new(), needs_the_host: false }
    }

    pub fn cut(&mut self, request: &Request, tiles: Vec<GivenTile>, ipu: &Planner) -> Result<Option<Cut>> {
        let verified = verified_cut(request, tiles.clone(), ipu);
        if verified.is_ok() {
            return verified;
        }
        let on_the_host = verified_cut(request, tiles.clone(), &self.host);
        if on_the_host.is_err() || !ipu.has_room_for_outputs(request, &tiles) {
            return verified;
        }
        let node = &request.step.node;
        if let StepKind::Gather(_) = request.step.kind
            && let Ok(Some(grid)) = ipu.plan(request)
        {
            self.warnings
                .push(format!("node `{node}`: its tiles of version 1 do not fit an IPU, so it has new ones"));
            return Ok(Some(Cut::of_grid(grid)));
        }
        self.warnings.push(format!(
            "node `{node}`: an IPU cannot run this step of version 1, so the program's target is now the host; \
             lower its graph again for an IPU's plan"
        ));
        self.needs_the_host = true;
        on_the_host
    }

    pub fn finish(self, listing: &mut Listing) {
        listing.warnings = self.warnings;
        if self.needs_the_host {
            listing.target = Target::host();
        }
    }
}
