// The first screen: what is wrong now and why, then how things have gone.

import { useLive } from "../../core/live.js";
import { html } from "../../core/view.js";
import { Loaded, Page } from "../../parts/layout.js";
import { Periods } from "../../parts/period.js";
import { useTools } from "../tools.js";
import { Attention } from "./attention.js";
import { History } from "./history.js";

export function Overview({ query }) {
  const tools = useTools();
  const overview = useLive("admin/overview", { window: query.window ?? "1h" }, { every: 5 });
  const windows = html`<${Periods} />`;
  const error = overview.error ?? tools.error;
  const data = tools.data && overview.data;
  return html`<${Page} title="Overview" actions=${windows}>
    <${Attention} error=${error} />
    <${Loaded} from=${{ data, error }}>
      ${(history) => html`<${History} ...${history} listed=${tools.data.tools} />`}
    <//>
  <//>`;
}
