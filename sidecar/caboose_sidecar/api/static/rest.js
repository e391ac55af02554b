// All that the page shows beside the charts.

import { showAlerts, showHostAlerts } from "./alerts.js";
import { showAttempts } from "./attempts.js";
import { showConsole } from "./console.js";
import { showDiagnosis } from "./diagnosis.js";
import { showProfile } from "./profile.js";
import { showSamples } from "./samples.js";
import { showStudy } from "./study.js";
import { showSummary } from "./summary.js";

export function showRest(page) {
  const { status, runs, groups, reports } = page;
  const alone = runs.length === 1 && !groups ? runs[0] : null;
  const run = alone?.report ? alone : null; // its report tells when there is news
  showStudy(page);
  showHostAlerts(status?.alerts ?? []);
  showSummary(run);
  const diagnosis = showDiagnosis(run);
  showAlerts(run, diagnosis);
  showAttempts(run, diagnosis?.account, reports);
  showSamples(alone);
  showProfile(run);
  showConsole(run);
}
